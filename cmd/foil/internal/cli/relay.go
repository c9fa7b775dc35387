package cli

type relayCmd struct{}
