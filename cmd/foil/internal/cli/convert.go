package cli

type convertCmd struct{}
