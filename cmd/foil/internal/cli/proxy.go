package cli

type proxyCmd struct{}
