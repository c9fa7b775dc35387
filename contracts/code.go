package contracts

import (
	"errors"
	"fmt"
)

// A Code is the outcome of an input. The log holds only the number, so a code
// keeps its number and meaning for ever.
type Code uint16

// OK is the outcome of a statement that took effect.
const OK Code = 0

// Refusals that leave no trace in the log.
const (
	CodeMalformed       Code = 1
	CodeTooLarge        Code = 2
	CodeUnknownType     Code = 3
	CodeWrongLedger     Code = 4
	CodeUnknownSigner   Code = 5
	CodeBadSignature    Code = 6
	CodeIDReused        Code = 7
	CodeExpired         Code = 8
	CodeExpiryTooFar    Code = 9
	CodeSignerRevoked   Code = 10
	CodeSignerExpired   Code = 11
	CodeSignerNotYet    Code = 12
	CodeSignerCannot    Code = 13
	CodeSignerSuspended Code = 14
	CodeSignerRemoved   Code = 15
	CodeBadBatch        Code = 16
	CodeOutOfScope      Code = 17
	CodeNoHandover      Code = 18
	CodeBadSeal         Code = 19
)

// Refusals of authority.
const (
	CodeNotAdmin    Code = 100
	CodeOtherMember Code = 101
	CodeNotSignKey  Code = 102
)

// Refusals concerning keys, subjects and batches.
const (
	CodeAlreadyRegistered Code = 200
	CodeKeyTaken          Code = 201
	CodeOtherTerms        Code = 202
	CodeKeyRetired        Code = 203
	CodeBadProof          Code = 204
	CodeProofMismatch     Code = 205
	CodeUnknownKey        Code = 206
	CodeAlreadyRevoked    Code = 207
	CodeAlreadyRotated    Code = 208
	CodeLastAdmin         Code = 209
	CodeTooManyAdmins     Code = 210
	CodeValidityOver      Code = 211
	CodeFutureCompromise  Code = 212
	CodeBatchConflict     Code = 213
	CodeAlreadyErased     Code = 214
)

// Refusals concerning governance.
const (
	CodeUnknownProposal  Code = 300
	CodeProposalDecided  Code = 301
	CodeProposalExpired  Code = 302
	CodeAlreadyVoted     Code = 303
	CodeBadVotingPeriod  Code = 304
	CodeMemberExists     Code = 305
	CodeUnknownMember    Code = 306
	CodeMemberRemoved    Code = 307
	CodeMemberSuspended  Code = 308
	CodeNotSuspended     Code = 309
	CodeLastMember       Code = 310
	CodeTooManyMembers   Code = 311
	CodeTooManyCertified Code = 312
	CodeNoChange         Code = 313
	CodeNodeExists       Code = 314
	CodeUnknownNode      Code = 315
	CodeNodeOwner        Code = 316
	CodeNodeKeyTaken     Code = 317
	CodeSecondValidator  Code = 318
	CodeLastValidator    Code = 319
	CodeTooManyNodes     Code = 320
	CodeNotNextVersion   Code = 321
	CodeAdminKeyTaken    Code = 322
)

// Refusals concerning credits and agreements.
const (
	CodeTooFewCredits    Code = 400
	CodeTooManyCredits   Code = 401
	CodeUnknownAgreement Code = 402
	CodeNotOwner         Code = 403
	CodeNotParty         Code = 404
	CodeNotEligible      Code = 405
	CodeTermsChanged     Code = 406
	CodeNothingPending   Code = 407
	CodeNotYourTurn      Code = 408
	CodeAgreementOver    Code = 409
	CodeNotSigned        Code = 410
	CodeAlreadySigned    Code = 411
	CodeAlreadyAnswered  Code = 412
	CodePeriodOver       Code = 413
	CodeOtherParties     Code = 414
	CodeBadBudget        Code = 415
	CodeNothingToDo      Code = 416
	CodeBadTopUp         Code = 417
	CodeTooManyRanges    Code = 418
	CodeNothingToDispute Code = 419
	CodeTooManyDisputes  Code = 420
	CodeUnknownDispute   Code = 421
	CodeRefundTooLarge   Code = 422
	CodeTooManyChanges   Code = 423
)

// Refusals concerning templates and contracts.
const (
	CodeTemplateExists     Code = 600
	CodeBadTemplate        Code = 601
	CodeUnknownTemplate    Code = 602
	CodeTemplateRetired    Code = 603
	CodeTemplateRefused    Code = 604
	CodeTemplateFailed     Code = 605
	CodeBadPayment         Code = 606
	CodeBadGrant           Code = 607
	CodeUnknownContract    Code = 608
	CodeOutsider           Code = 609
	CodeNeedsRole          Code = 610
	CodeBadContractEnd     Code = 611
	CodeContractMismatch   Code = 612
	CodeAlreadyJoined      Code = 613
	CodeContractNotStarted Code = 614
	CodeContractOver       Code = 615
	CodeContractMoved      Code = 616
	CodeAlreadyClosing     Code = 617
	CodeSignatureVoid      Code = 618
	CodeTooManyTemplates   Code = 619
)

// Refusals concerning ratings.
const (
	CodeUnknownDeal  Code = 650
	CodeNotConcluded Code = 651
	CodeSelfRating   Code = 652
	CodeRateWhom     Code = 653
	CodeAlreadyRated Code = 654
)

// Refusals concerning assets.
const (
	CodeAssetExists       Code = 700
	CodeAssetNamespace    Code = 701
	CodeUnknownAsset      Code = 702
	CodeAssetRetired      Code = 703
	CodeNotHolder         Code = 704
	CodeAlreadyHolder     Code = 705
	CodeReleasePending    Code = 706
	CodeBadReleasePeriod  Code = 707
	CodeNoRelease         Code = 708
	CodeNotReceiver       Code = 709
	CodeFutureObservation Code = 710
)

// Refusals concerning policies, contexts and sealing.
const (
	CodeUnknownPolicy   Code = 800
	CodeTooManyPolicies Code = 801
	CodeTooManyContexts Code = 802
	CodeNotAuthority    Code = 803
	CodeNoAuthority     Code = 804
	CodeDataKeyExists   Code = 805
	CodeBadRecipient    Code = 806
	CodeWrongEpoch      Code = 807
)

// Refusals concerning the catalogue.
const (
	CodeOtherCatalogue   Code = 900
	CodeNotLister        Code = 901
	CodeUnknownListing   Code = 902
	CodeTooManyListings  Code = 903
	CodeBadCatalogueEnd  Code = 904
	CodeUnknownSubject   Code = 905
	CodeUnknownMarket    Code = 906
	CodeNotInMarket      Code = 907
	CodeTooManyMarkets   Code = 908
	CodeMarketKind       Code = 909
	CodeBarred           Code = 910
	CodeTooManyRelations Code = 911
)

var codes = map[Code]struct{ name, explanation string }{
	OK: {"ok", "the statement took effect"},

	CodeMalformed:       {"malformed", "the input is not a well-formed statement, batch or seal; see docs/statements.md"},
	CodeTooLarge:        {"too-large", "the input is over a size limit; send less in each statement"},
	CodeUnknownType:     {"unknown-type", "these rules have no such statement type; check its spelling and the node's version"},
	CodeWrongLedger:     {"wrong-ledger", "the statement is made out to another ledger; check the trust file and the node's URL"},
	CodeUnknownSigner:   {"unknown-signer", "the signing key is not registered on this ledger; ask an admin of your member to register it"},
	CodeBadSignature:    {"bad-signature", "the signature was not made by the key that it names; sign again"},
	CodeIDReused:        {"id-reused", "this subject has used the id for a different statement; give each statement a random id"},
	CodeExpired:         {"expired", "the statement expired before it reached the ledger; check your clock and sign it again"},
	CodeExpiryTooFar:    {"expiry-too-far", "the statement expires more than an hour after the ledger's time; check your clock and sign it with an earlier expiry"},
	CodeSignerRevoked:   {"signer-revoked", "the signing key is revoked; use another key"},
	CodeSignerExpired:   {"signer-expired", "the signing key has expired or was rotated out; use its successor or register a new key"},
	CodeSignerNotYet:    {"signer-not-yet-valid", "the signing key is not valid yet; wait until its validity starts"},
	CodeSignerCannot:    {"signer-encrypt-only", "the key is registered for encryption only; sign with a key whose purpose is sign or admin"},
	CodeSignerSuspended: {"signer-suspended", "the signer's member is suspended; the other members can vote to reinstate it"},
	CodeSignerRemoved:   {"signer-removed", "the signer's member has been removed from the consortium"},
	CodeBadBatch:        {"bad-batch", "the claims are unreadable, or are not the ones that the statement counts and hashes; pack and sign the batch again"},
	CodeOutOfScope:      {"out-of-scope", "the batch names a topic outside the subject's scope; leave that topic out or ask an admin to widen the scope"},
	CodeNoHandover:      {"no-handover", "no handover is waiting for a seal"},
	CodeBadSeal:         {"bad-seal", "the seal is not the outgoing validators' quorum checkpoint of the handover"},

	CodeNotAdmin:    {"not-admin", "this needs an admin key; sign with one of your member's admin keys"},
	CodeOtherMember: {"other-member", "the subject or key belongs to another member; only that member's admins can change it"},
	CodeNotSignKey:  {"not-sign-key", "logging needs a key with the purpose sign; register one and use it"},

	CodeAlreadyRegistered: {"already-registered", "the key is already registered to this subject on these terms; there is nothing to do"},
	CodeKeyTaken:          {"key-taken", "the key is already registered, and a key belongs to one subject for ever; make a new key"},
	CodeOtherTerms:        {"other-terms", "the key is already registered to this subject with other purposes or validity, which cannot change; make a new key"},
	CodeKeyRetired:        {"key-retired", "the key was registered to this subject and has since been revoked or rotated; make a new key"},
	CodeBadProof:          {"bad-proof", "the proof of possession was not signed by the key being registered; have the key's holder make it again"},
	CodeProofMismatch:     {"proof-mismatch", "the proof of possession names another ledger or subject; have the key's holder make one for this ledger and subject"},
	CodeUnknownKey:        {"unknown-key", "no such key is registered; check the key's id"},
	CodeAlreadyRevoked:    {"already-revoked", "the key is already revoked; only an earlier time of compromise can still be recorded"},
	CodeAlreadyRotated:    {"already-rotated", "the key already has a successor; rotate that one, or revoke this one to end the overlap"},
	CodeLastAdmin:         {"last-admin", "the member would be left without an admin key that is valid now and never expires; register one first"},
	CodeTooManyAdmins:     {"too-many-admins", "the member has as many admin keys as the rules allow; revoke one first"},
	CodeValidityOver:      {"validity-over", "the key's validity would end before it is registered; give a later end"},
	CodeFutureCompromise:  {"future-compromise", "the time of compromise is in the future; check the date and its time zone"},
	CodeBatchConflict:     {"batch-conflict", "this spool has logged other claims under the same batch number; if the spool was copied or restored, start a new one"},
	CodeAlreadyErased:     {"already-erased", "this subject has already recorded the secret's erasure; there is nothing to do"},

	CodeUnknownProposal:  {"unknown-proposal", "there is no such proposal; check its number"},
	CodeProposalDecided:  {"proposal-decided", "the proposal has already passed or been rejected"},
	CodeProposalExpired:  {"proposal-expired", "the proposal has expired; propose the change again"},
	CodeAlreadyVoted:     {"already-voted", "your member has already voted this way, and has one vote"},
	CodeBadVotingPeriod:  {"bad-voting-period", "a proposal must expire in the future and within 90 days; give another expiry"},
	CodeMemberExists:     {"member-exists", "a member has or had this name, and names are never reused; choose another"},
	CodeUnknownMember:    {"unknown-member", "there is no such member; check its name"},
	CodeMemberRemoved:    {"member-removed", "that member has been removed, which is final; it can be admitted again under a new name"},
	CodeMemberSuspended:  {"member-suspended", "that member is suspended; this change applies only to an active member"},
	CodeNotSuspended:     {"not-suspended", "that member is not suspended"},
	CodeLastMember:       {"last-member", "no active member would be left to vote; admit or reinstate another first"},
	CodeTooManyMembers:   {"too-many-members", "the consortium has as many members as the rules allow; remove one first"},
	CodeTooManyCertified: {"too-many-certified", "the member would have more roles or attributes than the rules allow; withdraw some"},
	CodeNoChange:         {"no-change", "things already are as this would make them"},
	CodeNodeExists:       {"node-exists", "a node of this name is on the roster; choose another name, or re-key that node"},
	CodeUnknownNode:      {"unknown-node", "no node of this name is on the roster; check its name"},
	CodeNodeOwner:        {"node-owner", "the node of this name belongs to another member; remove it and add a new one instead"},
	CodeNodeKeyTaken:     {"node-key-taken", "one of the node's keys is or was another node's; make fresh node keys"},
	CodeSecondValidator:  {"second-validator", "the member already runs a validator and may run only one; add the node as a follower, or re-key the validator"},
	CodeLastValidator:    {"last-validator", "no validator of an active member would be left; add one first"},
	CodeTooManyNodes:     {"too-many-nodes", "the roster has as many nodes as the rules allow; remove one first"},
	CodeNotNextVersion:   {"not-next-version", "the rules' version rises by one at a time; propose the one after the ledger's current version"},
	CodeAdminKeyTaken:    {"admin-key-taken", "one of the new admin keys is already registered; its holder must make a new key"},

	CodeTooFewCredits:    {"too-few-credits", "the member's balance does not cover this; lower the amount, or propose an issue of credits"},
	CodeTooManyCredits:   {"too-many-credits", "the credits ever issued would pass the limit; issue fewer"},
	CodeUnknownAgreement: {"unknown-agreement", "there is no such offer or agreement; check its id"},
	CodeNotOwner:         {"not-owner", "only the member that owns the topics can offer them; check their first level"},
	CodeNotParty:         {"not-party", "your member has no part in this offer or agreement that lets it do this"},
	CodeNotEligible:      {"not-eligible", "the terms are not open to the consumer; check whom they name and the attributes that they ask for"},
	CodeTermsChanged:     {"terms-changed", "the terms on the table are not those whose hash was accepted; read them again"},
	CodeNothingPending:   {"nothing-pending", "no terms await an answer; they have been accepted, rejected or withdrawn"},
	CodeNotYourTurn:      {"not-your-turn", "that is for the other side to do; look at who proposed the terms"},
	CodeAgreementOver:    {"agreement-over", "the offer or agreement has ended; make a new offer"},
	CodeNotSigned:        {"not-signed", "this needs an agreement that both sides have signed, and this is an offer; accept, reject or withdraw it"},
	CodeAlreadySigned:    {"already-signed", "both sides have signed; propose an amendment instead"},
	CodeAlreadyAnswered:  {"already-answered", "your member has a live answer to this open offer; use that agreement's id"},
	CodePeriodOver:       {"period-over", "the period would be over before the terms take effect; give a later end"},
	CodeOtherParties:     {"other-parties", "the new terms are for another provider's topics or, in an amendment, another kind of access; make a new offer"},
	CodeBadBudget:        {"bad-budget", "only the consumer names a budget, only for priced terms, and it must pay for at least one message"},
	CodeNothingToDo:      {"nothing-to-do", "the agreement already is as this would make it, or nothing is due yet"},
	CodeBadTopUp:         {"bad-top-up", "the consumer adds credits to priced terms, and the provider adds messages to a quota, within the limit"},
	CodeTooManyRanges:    {"too-many-ranges", "the acknowledged numbers would have too many gaps; acknowledge ranges that close some"},
	CodeNothingToDispute: {"nothing-to-dispute", "the charges of that time that are undisputed and within their window come to less than the refund, or to nothing"},
	CodeTooManyDisputes:  {"too-many-disputes", "the agreement has as many open disputes as the rules allow; settle one first"},
	CodeUnknownDispute:   {"unknown-dispute", "the agreement has no such open dispute, or its deadline has passed; check its id, or close the agreement"},
	CodeRefundTooLarge:   {"refund-too-large", "the refund is more than the dispute holds; name a smaller one"},
	CodeTooManyChanges:   {"too-many-changes", "the agreement has had as many suspensions by your member, or amendments, as one grace period allows; wait, or terminate it"},

	CodeTemplateExists:     {"template-exists", "a template has or had this name, and a name stands for one text for ever; choose another, such as NAME-2"},
	CodeBadTemplate:        {"bad-template", "the template is outside the subset of Rego that can run in consensus; foil template check names the line"},
	CodeUnknownTemplate:    {"unknown-template", "no template of this name is admitted; check the name, or propose it"},
	CodeTemplateRetired:    {"template-retired", "the template is retired and starts no more contracts; use another"},
	CodeTemplateRefused:    {"template-refused", "the contract's template refuses this; a dry run gives its reason"},
	CodeTemplateFailed:     {"template-failed", "the contract's template failed or gave a malformed outcome; a dry run gives the cause"},
	CodeBadPayment:         {"bad-payment", "the template would pay more than the contract's escrow holds, or outside its parties; a dry run gives the cause"},
	CodeBadGrant:           {"bad-grant", "the template would grant something other than the contract's topics to its parties; a dry run gives the cause"},
	CodeUnknownContract:    {"unknown-contract", "there is no such contract; check its id"},
	CodeOutsider:           {"outsider", "your member is not one of the parties"},
	CodeNeedsRole:          {"needs-role", "this needs an admin key, or a subject that an admin has given the role agreements (to acknowledge), contracts (for contracts) or custody (for assets)"},
	CodeBadContractEnd:     {"bad-contract-end", "a contract must end in the future and within ten years; give another until"},
	CodeContractMismatch:   {"contract-mismatch", "the hash is not that of the offer or template on the ledger; read it again before signing"},
	CodeAlreadyJoined:      {"already-joined", "your member has already signed this contract"},
	CodeContractNotStarted: {"contract-not-started", "not every party has signed the contract yet"},
	CodeContractOver:       {"contract-over", "the contract has ended or is past its end; if it still holds credits, close it"},
	CodeContractMoved:      {"contract-moved", "the contract has changed since the step that the statement names; look at it again"},
	CodeAlreadyClosing:     {"already-closing", "your member has already asked to close the contract; it closes when every party has, or after its end"},
	CodeSignatureVoid:      {"signature-void", "a party signed with a key that has since been revoked; cancel, reject or withdraw it, and sign afresh"},
	CodeTooManyTemplates:   {"too-many-templates", "your member has as many open proposals of templates as the rules allow; wait until one is decided or expires"},

	CodeUnknownDeal:  {"unknown-deal", "there is no agreement or contract with this id; check it"},
	CodeNotConcluded: {"not-concluded", "only what every party signed, and has started and ended, can be rated; a metered agreement must have billed a delivery, and an expired contract must be closed first"},
	CodeSelfRating:   {"self-rating", "a member cannot rate itself"},
	CodeRateWhom:     {"rate-whom", "name one of the other parties as the member to rate"},
	CodeAlreadyRated: {"already-rated", "your member has already rated that party for this, and a rating is final"},

	CodeAssetExists:       {"asset-exists", "an asset has or had this id, and ids are never reused; choose another"},
	CodeAssetNamespace:    {"asset-namespace", "an asset's id must begin with the name of the member that registers it"},
	CodeUnknownAsset:      {"unknown-asset", "there is no such asset; check its id"},
	CodeAssetRetired:      {"asset-retired", "the asset is retired, and its history is closed"},
	CodeNotHolder:         {"not-holder", "your member does not hold the asset"},
	CodeAlreadyHolder:     {"already-holder", "your member already holds the asset; name another as the receiver"},
	CodeReleasePending:    {"release-pending", "the asset is released and not yet received; cancel that release first"},
	CodeBadReleasePeriod:  {"bad-release-period", "a release must expire in the future and within 366 days; give another expiry"},
	CodeNoRelease:         {"no-release", "that release of the asset is not open; it was received, cancelled or has expired"},
	CodeNotReceiver:       {"not-receiver", "the asset is released to another member"},
	CodeFutureObservation: {"future-observation", "the observation's time is in the future; check the clock and its time zone"},

	CodeUnknownPolicy:   {"unknown-policy", "no policy of this name is in force, so there is none to withdraw; check its name"},
	CodeTooManyPolicies: {"too-many-policies", "as many policies are in force as the rules allow one owner; withdraw or merge some"},
	CodeTooManyContexts: {"too-many-contexts", "the member has pinned as many contexts as the rules allow"},
	CodeNotAuthority:    {"not-authority", "this needs an admin key, or a subject with the role sealing; ask an admin of your member for that role"},
	CodeNoAuthority:     {"no-authority", "your member has published no sealing parameters; start its authority first"},
	CodeDataKeyExists:   {"data-key-exists", "your member has published a data key with this id; give each key a random id"},
	CodeBadRecipient:    {"bad-recipient", "the recipient's key must be that subject's, be good now, have the purpose encrypt and belong to an active member"},
	CodeWrongEpoch:      {"wrong-epoch", "the scope is at another epoch than this needs; read the present one and try again"},

	CodeOtherCatalogue:   {"other-catalogue", "a listing's or market's id must begin with your member's name, and only a market's host speaks for other members in it"},
	CodeNotLister:        {"not-lister", "this needs an admin key, or a subject with the role catalogue; without it, a subject keeps only its own interests"},
	CodeUnknownListing:   {"unknown-listing", "there is no such listing; it may have expired or been withdrawn"},
	CodeTooManyListings:  {"too-many-listings", "the member has as many listings, or the subject as many interests, as the rules allow; withdraw some"},
	CodeBadCatalogueEnd:  {"bad-catalogue-end", "a listing or market must expire in the future, and a group within 31 days; give another expiry"},
	CodeUnknownSubject:   {"unknown-listed-subject", "the listing's subject is not on the ledger; register a key for it first"},
	CodeUnknownMarket:    {"unknown-market", "there is no such market, or it has not invited your member; check its id"},
	CodeNotInMarket:      {"not-in-market", "your member is in no market of that id; check it, or join first"},
	CodeTooManyMarkets:   {"too-many-markets", "the member hosts as many markets as the rules allow; close one first"},
	CodeMarketKind:       {"other-market-kind", "a market of this id exists, and its kind cannot change; close it, or choose another name"},
	CodeBarred:           {"barred-from-market", "the host has barred your member from the market; ask it for an invitation"},
	CodeTooManyRelations: {"too-many-relations", "the member's vocabulary would have more relations than the rules allow; remove some"},
}

// String returns the code's stable name, such as "key-taken".
func (c Code) String() string {
	if known, ok := codes[c]; ok {
		return known.name
	}
	return fmt.Sprintf("code-%d", uint16(c))
}

// Explain says what the code means and, where there is one, the next step.
func (c Code) Explain() string {
	if known, ok := codes[c]; ok {
		return known.explanation
	}
	return fmt.Sprintf("outcome %d comes from newer rules than this program knows; upgrade it", uint16(c))
}

// ParseCode returns the code that has the given name.
func ParseCode(name string) (Code, bool) {
	for code, known := range codes {
		if known.name == name {
			return code, true
		}
	}
	return 0, false
}

// A Refusal is the rules' "no". Reason is for people, and may change between
// releases; it never enters the log.
type Refusal struct { //nolint:errname // A refusal is an answer, and the docs call it that.
	Code   Code
	Reason string
}

// Error returns the reason and the code's name.
func (r *Refusal) Error() string {
	reason := r.Reason
	if reason == "" {
		reason = r.Code.Explain()
	}
	return fmt.Sprintf("%s (%s)", reason, r.Code)
}

// refuse gives a code with its standard explanation.
func refuse(code Code) error {
	return &Refusal{Code: code, Reason: code.Explain()}
}

// refusef is for refusals that leave no trace, which reach their sender
// directly and so can carry detail.
func refusef(code Code, format string, args ...any) error {
	return &Refusal{Code: code, Reason: fmt.Sprintf(format, args...)}
}

// ErrSealPending means that a handover awaits its seal and nothing else can be
// logged before it. The input left no trace and can be applied later.
var ErrSealPending = errors.New("a change of validators is waiting for its seal")

// A VersionError means that the ledger has voted for rules newer than this
// program's. The only safe course is to stop.
type VersionError struct{ Ledger int }

// Error names both versions.
func (e *VersionError) Error() string {
	return fmt.Sprintf("the ledger runs version %d of the rules and this program knows only up to version %d; upgrade it", e.Ledger, Version)
}
