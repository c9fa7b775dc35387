package cli

type authorityCmd struct{}
