package server

import (
	"net/http"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
)

// Limits on request bodies.
const (
	maxStatementBody = contracts.MaxStatement + 16 // room for a byte order mark and a line end
	maxBatchBody     = contracts.MaxStatement + 1 + entry.MaxPackedBytes
	maxLookupBody    = 2 << 20
	maxVerifyBody    = 24 << 20 // a message of 16 MiB in base64, with room to spare
)

const (
	get  = http.MethodGet
	post = http.MethodPost

	jsonType   = "application/json"
	textType   = "text/plain; charset=utf-8"
	binaryType = "application/octet-stream"
	jwksType   = "application/jwk-set+json"
	eventsType = "text/event-stream"
	tarType    = "application/x-tar"
)

func (a *API) addRoutes() {
	add(a, route{id: "live", method: get, path: "/v1/health/live", access: anyone,
		summary: "Whether the node is running"}, a.live)
	add(a, route{id: "ready", method: get, path: "/v1/health/ready", access: anyone,
		summary: "Whether the node could get a write acknowledged"}, a.ready)
	add(a, route{id: "openapi", method: get, path: "/v1/openapi.json", access: callers, gives: jsonType, stale: true,
		summary: "This document"}, a.openAPI)
	add(a, route{id: "status", method: get, path: "/v1/status", access: callers, stale: true,
		summary: "The node's view of itself and the others"}, a.status)
	add(a, route{id: "metrics", method: get, path: "/v1/metrics", access: callers, gives: textType, stale: true,
		summary: "Prometheus metrics"}, a.guardedMetrics)
	add(a, route{id: "backup", method: get, path: "/v1/backup", access: operators, gives: tarType, heavy: true,
		summary: "The node's data, without its private keys"}, a.backup)

	add(a, route{id: "submit-statement", method: post, path: "/v1/statements", access: callers, takes: wire.StatementType, maxBody: maxStatementBody, urgent: true,
		summary: "Log a signed statement"}, a.submitStatement)
	add(a, route{id: "submit-batch", method: post, path: "/v1/batches", access: callers, takes: wire.BatchType, maxBody: maxBatchBody,
		summary: "Log a batch: its statement, a line feed and the packed claims"}, a.submitBatch)

	add(a, route{id: "find-receipt", method: post, path: "/v1/receipts", access: callers, maxBody: maxLookupBody,
		summary: "The receipt of a message, by its digest"}, a.findReceipt)
	add(a, route{id: "receipt", method: get, path: "/v1/receipts/{index}", access: callers,
		summary: "The receipt of an entry that the caller is party to"}, a.receiptAt)
	add(a, route{id: "verify", method: post, path: "/v1/verify", access: callers, maxBody: maxVerifyBody,
		summary: "The verdict on a message or a digest, with its receipt"}, a.verify)

	add(a, route{id: "self", method: get, path: "/v1/self", access: callers,
		summary: "Who the token speaks for"}, a.self)
	add(a, route{id: "members", method: get, path: "/v1/members", access: callers,
		summary: "Every member, past and present"}, a.listMembers)
	add(a, route{id: "subjects", method: get, path: "/v1/subjects", access: callers, scans: true,
		summary: "A member's subjects"}, a.listSubjects)
	add(a, route{id: "keys", method: get, path: "/v1/keys", access: callers,
		summary: "Every key that a subject has had"}, a.listKeys)
	add(a, route{id: "key", method: get, path: "/v1/keys/{id}", access: callers,
		summary: "A key, with the receipt of its registration"}, a.key)
	add(a, route{id: "jwks", method: get, path: "/v1/jwks/{subject}", access: callers, gives: jwksType,
		summary: "The keys with which a subject may sign now"}, a.jwks)
	add(a, route{id: "key-changes", method: get, path: "/v1/key-changes", access: callers, gives: eventsType,
		summary: "Server-sent events for changes that bear on keys' standing"}, a.keyChanges)
	add(a, route{id: "proposals", method: get, path: "/v1/proposals", access: callers, scans: true,
		summary: "Every proposal"}, a.listProposals)
	add(a, route{id: "proposal", method: get, path: "/v1/proposals/{id}", access: callers,
		summary: "One proposal"}, a.proposal)
	a.addAgreementRoutes()
	a.addPolicyRoutes()
	a.addContextRoutes()
	a.addSealingRoutes()
	a.addRecipientRoutes()
	a.addDecideRoutes()
	a.addCatalogueRoutes()
	a.addNGSIRoutes()

	add(a, route{id: "templates", method: get, path: "/v1/templates", access: callers,
		summary: "Every contract template, without its source"}, a.listTemplates)
	add(a, route{id: "template", method: get, path: "/v1/templates/{name}", access: callers,
		summary: "One template"}, a.template)
	add(a, route{id: "contracts", method: get, path: "/v1/contracts", access: callers, scans: true,
		summary: "Custom contracts that the caller is party to"}, a.listContracts)
	add(a, route{id: "contract", method: get, path: "/v1/contracts/{id}", access: callers,
		summary: "One contract"}, a.contract)
	add(a, route{id: "contract-steps", method: get, path: "/v1/contracts/{id}/steps", access: callers, scans: true,
		summary: "What each statement did to a contract"}, a.contractSteps)
	add(a, route{id: "contract-grants", method: get, path: "/v1/contract-grants", access: callers, scans: true,
		summary: "The grants in force under the caller's contracts"}, a.contractGrants)
	add(a, route{id: "dry-run", method: post, path: "/v1/dry-run", access: callers, maxBody: maxStatementBody, scans: true,
		summary: "What an unsigned statement about a contract would do"}, a.dryRun)
	add(a, route{id: "reputations", method: get, path: "/v1/reputations", access: callers, scans: true,
		summary: "Every member's score"}, a.listReputations)
	add(a, route{id: "reputation", method: get, path: "/v1/reputations/{member}", access: callers, scans: true,
		summary: "A member's score and the ratings behind it"}, a.reputation)
	add(a, route{id: "assets", method: get, path: "/v1/assets", access: callers, scans: true,
		summary: "Assets that the caller holds, has held or may receive"}, a.listAssets)
	add(a, route{id: "asset", method: get, path: "/v1/asset", access: callers,
		summary: "One asset"}, a.asset)
	add(a, route{id: "asset-events", method: get, path: "/v1/asset/events", access: callers, scans: true,
		summary: "An asset's history"}, a.assetEvents)
	add(a, route{id: "custody", method: get, path: "/v1/asset/custody", access: callers, scans: true,
		summary: "An asset's registration, changes of holder and retirement"}, a.custody)

	a.addQueryRoutes()
	add(a, route{id: "gaps", method: get, path: "/v1/gaps", access: callers, heavy: true,
		summary: "Missing and repeated sequence numbers"}, a.gaps)
	add(a, route{id: "compare", method: get, path: "/v1/compare", access: callers, heavy: true,
		summary: "What one observer logged and another did not"}, a.compare)

	add(a, route{id: "trust", method: get, path: "/v1/trust", access: callers, gives: jsonType,
		summary: "The trust file with every handover; extend your own with it, never replace it"}, a.trust)
	add(a, route{id: "consistency", method: get, path: "/v1/consistency", access: callers,
		summary: "An RFC 6962 consistency proof"}, a.consistency)
	add(a, route{id: "checkpoint", method: get, path: "/checkpoint", access: callers, gives: textType,
		summary: "The newest quorum checkpoint (C2SP tlog-checkpoint)"}, a.checkpoint)
	add(a, route{id: "tile", method: get, path: "/tile/{level}/{tile}", access: callers, gives: binaryType,
		summary: "A tile of hashes (C2SP tlog-tiles)"}, a.hashTile)
	add(a, route{id: "entry-bundle", method: get, path: "/tile/entries/{tile}", access: auditors, gives: binaryType,
		summary: "A bundle of entries (C2SP tlog-tiles)"}, a.entryBundle)
}
