package cli

type brokerCmd struct{}
