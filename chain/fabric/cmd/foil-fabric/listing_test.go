package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/internal/surface"
)

func TestListing(t *testing.T) {
	var lines []string
	top := newParser(new(root)).Model.Node
	for _, command := range append([]*kong.Node{top}, top.Children...) {
		name := command.FullPath()
		if lines = append(lines, name); command != top && !strings.Contains(command.Detail, "\t"+name) {
			t.Errorf("%s has no example", name)
		}
		for _, argument := range command.Positional {
			if lines = append(lines, name+" <"+argument.Name+">"); argument.Required {
				lines = append(lines, name+" requires <"+argument.Name+">")
			}
		}
		for _, flag := range command.Flags {
			if lines = append(lines, name+" --"+flag.Name); flag.Required {
				lines = append(lines, name+" requires --"+flag.Name)
			}
			for _, variable := range flag.Envs {
				lines = append(lines, name+" --"+flag.Name+" $"+variable)
			}
		}
	}
	for _, cause := range causes {
		lines = append(lines, "code "+cause.code)
	}
	surface.Check(t, "testdata/listing.txt", lines)
}
