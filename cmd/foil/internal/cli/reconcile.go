package cli

type reconcileCmd struct{}
