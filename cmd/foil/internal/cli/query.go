package cli

type queryCmd struct{}
