package template

import "github.com/counterfoil/counterfoil/contracts"

// These give the cases of the language's tests to the golden log.

const Sample = sample

func Inadmissible() (sources []string) {
	for _, c := range inadmissible {
		sources = append(sources, header+c.rules)
	}
	return sources
}

type Meaning struct {
	Source string
	Code   contracts.Code
}

func Meanings() (all []Meaning) {
	codes := map[string]contracts.Code{undefined: contracts.CodeTemplateRefused, failure: contracts.CodeTemplateFailed}
	for _, c := range meanings {
		all = append(all, Meaning{header + c.rules, codes[c.want]})
	}
	return all
}
