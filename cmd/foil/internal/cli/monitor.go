package cli

type monitorCmd struct{}
