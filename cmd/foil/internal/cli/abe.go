package cli

type abeCmd struct{}
