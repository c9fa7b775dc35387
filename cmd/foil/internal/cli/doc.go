package cli

type docCmd struct{}
