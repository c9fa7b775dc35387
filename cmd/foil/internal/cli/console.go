package cli

type consoleCmd struct{}
