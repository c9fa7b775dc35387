package cli

type relayCmd struct {
	Try relayTryCmd `cmd:"" help:"Show what payload rules make of a message."`
}
