package cli

type capabilityCmd struct{}
