package cli

// root is the whole command line. A command has a method Run(*app) error, and a
// method Help() string that ends in an example.
type root struct {
	Globals globals `embed:"" group:"Flags for every command:"`

	Demo   demoCmd   `cmd:"" group:"Start here:" help:"Run the whole story on this machine."`
	Dev    devCmd    `cmd:"" group:"Start here:" help:"Run a local ledger to develop against."`
	Doctor doctorCmd `cmd:"" group:"Start here:" help:"Check settings, keys, clock, ledger and broker."`

	Sign    signCmd    `cmd:"" group:"Messages:" help:"Sign a message."`
	Log     logCmd     `cmd:"" group:"Messages:" help:"Log files or lines, with no broker."`
	Receipt receiptCmd `cmd:"" group:"Messages:" help:"Print a message's receipt."`
	Verify  verifyCmd  `cmd:"" group:"Messages:" help:"Say who sent a message and whether it is intact."`
	Trust   trustCmd   `cmd:"" group:"Messages:" help:"Print the trust file, extended to the current validators."`

	Key     keyCmd     `cmd:"" group:"Keys:" help:"Make, register, rotate, revoke and look up keys."`
	Subject subjectCmd `cmd:"" group:"Keys:" help:"Set and list subjects' roles and topic scope."`

	Agreement agreementCmd `cmd:"" group:"Agreements:" help:"Offer, sign, meter and settle data-sharing agreements."`
	Credits   creditsCmd   `cmd:"" group:"Agreements:" help:"Show your member's credits."`

	Policy     policyCmd     `cmd:"" group:"Access:" help:"Ask for a decision; check, test and publish policies."`
	Broker     brokerCmd     `cmd:"" group:"Access:" help:"Make RabbitMQ obey the ledger."`
	Capability capabilityCmd `cmd:"" group:"Access:" help:"Get, use and check capability tokens."`
	Proxy      proxyCmd      `cmd:"" group:"Access:" help:"Guard an HTTP service with capability tokens."`

	Relay     relayCmd     `cmd:"" group:"Sharing:" help:"Give each consumer the view that was agreed."`
	Authority authorityCmd `cmd:"" group:"Sharing:" help:"Issue the keys that open your member's sealed messages."`
	ABE       abeCmd       `cmd:"" name:"abe" group:"Sharing:" help:"Seal files under attribute policies, with no ledger."`

	Member   memberCmd   `cmd:"" group:"Governance:" help:"List the consortium's members."`
	Propose  proposeCmd  `cmd:"" group:"Governance:" help:"Put a change of members, nodes or rules to the vote."`
	Proposal proposalCmd `cmd:"" group:"Governance:" help:"List and show proposals."`
	Vote     voteCmd     `cmd:"" group:"Governance:" help:"Vote on a proposal."`

	Contract   contractCmd   `cmd:"" group:"Contracts:" help:"Open, sign, drive and close custom contracts."`
	Template   templateCmd   `cmd:"" group:"Contracts:" help:"Check and read contract templates."`
	Rate       rateCmd       `cmd:"" group:"Contracts:" help:"Rate another party to a concluded agreement or contract."`
	Reputation reputationCmd `cmd:"" group:"Contracts:" help:"Show members' scores and the ratings behind them."`
	Asset      assetCmd      `cmd:"" group:"Contracts:" help:"Track an asset and hand it over."`

	Tap       tapCmd       `cmd:"" group:"Brokers:" help:"Log every message that passes through a broker."`
	Publish   publishCmd   `cmd:"" group:"Brokers:" help:"Sign messages and publish them."`
	Subscribe subscribeCmd `cmd:"" group:"Brokers:" help:"Receive messages, each with its verdict."`
	Gateway   gatewayCmd   `cmd:"" group:"Brokers:" help:"Sign the traffic of devices that cannot."`

	Doc     docCmd     `cmd:"" group:"Linked data:" help:"Sign, merge, canonicalise and verify JSON documents."`
	Convert convertCmd `cmd:"" group:"Linked data:" help:"Translate between IoT formats."`

	Catalogue catalogueCmd `cmd:"" group:"Finding partners:" help:"List and find agents, offers, wants and data sources."`
	Market    marketCmd    `cmd:"" group:"Finding partners:" help:"Open, join and leave marketplaces."`
	Agent     agentCmd     `cmd:"" group:"Finding partners:" help:"Run a requester or a supplier that negotiates."`
	Link      linkCmd      `cmd:"" group:"Finding partners:" help:"Forward topics between members' own brokers."`
	Tunnel    tunnelCmd    `cmd:"" group:"Finding partners:" help:"Carry HTTP calls over the broker."`

	Keyring keyringCmd `cmd:"" group:"Privacy:" help:"Keep guessable digests and people's names off the ledger."`
	Erase   eraseCmd   `cmd:"" group:"Privacy:" help:"Destroy a privacy secret, and log the act."`

	Node    nodeCmd    `cmd:"" group:"Nodes:" help:"Make, join, run, back up and restore a node."`
	Network networkCmd `cmd:"" group:"Nodes:" help:"Found a ledger from cards, or generate one from a manifest."`
	Status  statusCmd  `cmd:"" group:"Nodes:" help:"Show the validators, their lag and the newest checkpoint."`
	Bench   benchCmd   `cmd:"" group:"Nodes:" help:"Measure how fast a ledger takes entries."`

	Query     queryCmd     `cmd:"" group:"Auditing:" help:"Search, count and follow the log."`
	Audit     auditCmd     `cmd:"" group:"Auditing:" help:"Replay and check the whole log."`
	Monitor   monitorCmd   `cmd:"" group:"Auditing:" help:"Watch nodes for a fork, a rollback or a stall."`
	Export    exportCmd    `cmd:"" group:"Auditing:" help:"Write a bundle of evidence that verifies offline."`
	Reconcile reconcileCmd `cmd:"" group:"Auditing:" help:"Compare the messages that you hold with the ledger."`
	Console   consoleCmd   `cmd:"" group:"Auditing:" help:"Print a one-time link to the web console."`

	Gaps         gapsCmd         `cmd:"" group:"Reports:" help:"Show missing and repeated sequence numbers."`
	Notices      noticesCmd      `cmd:"" group:"Reports:" help:"List taps' starts, stops and possible losses."`
	Compare      compareCmd      `cmd:"" group:"Reports:" help:"Show what one observer logged and another did not."`
	Conversation conversationCmd `cmd:"" group:"Reports:" help:"List the messages of an agents' conversation."`

	Completion completionCmd `cmd:"" group:"This program:" help:"Print a script that completes commands in bash, zsh or fish."`
	Version    versionCmd    `cmd:"" group:"This program:" help:"Print the version of this program."`
}
