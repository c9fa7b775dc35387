package rdf

import (
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/piprate/json-gold/ld"
)

// MaxWork bounds all that one Processor does, in steps of about one map operation.
// json-gold cannot be interrupted, so each task is paid for before it begins, by
// the most that it could take. The outcome is the same on every machine.
const MaxWork = 1 << 25

// ErrTooMuchWork is matched by errors about input that would take more than MaxWork.
var ErrTooMuchWork = errors.New("the document is over the work limit for linked data")

func (p *Processor) spend(work float64) error {
	if p.spent += work; p.spent > MaxWork {
		return ErrTooMuchWork
	}
	return nil
}

// labellingWork bounds RDFC-1.0's Hash N-Degree Quads, which is factorial.
//
// It runs only on blank nodes whose own statements do not tell them apart. From
// each of them it walks to all such nodes that are connected to it, and wherever
// neighbours look alike it walks on once for each order of them.
func labellingWork(quads []*ld.Quad) (work float64) {
	mentions := map[string][]*ld.Quad{}
	for _, q := range quads {
		for _, n := range ends(q) {
			if ld.IsBlankNode(*n) {
				mentions[(*n).GetValue()] = append(mentions[(*n).GetValue()], q)
			}
		}
	}
	looks := lookAlikes(mentions)
	visited := map[string]bool{}
	for start := range looks {
		if visited[start] {
			continue
		}
		visited[start] = true
		orders, copying, statements, crowds, nodes := 1.0, 0.0, 0, []int{}, []string{start}
		for i := 0; i < len(nodes); i++ {
			statements += len(mentions[nodes[i]])
			largest := 0
			for _, crowd := range neighbours(nodes[i], mentions[nodes[i]], looks) {
				slices.Sort(crowd)
				listed := len(crowd)
				copying += float64(listed) * float64(listed) / 16 // The library copies a path to add each name to it.
				if crowd = slices.Compact(crowd); len(crowd) > 1 && listed > len(crowd) {
					orders *= factorial(listed)
				}
				largest = max(largest, len(crowd))
				for _, n := range crowd {
					if !visited[n] {
						visited[n], nodes = true, append(nodes, n)
					}
				}
			}
			crowds = append(crowds, largest)
		}
		// A node that a walk has met no longer looks like any other, so the crowds
		// along one walk have fewer nodes between them than there are.
		slices.Sort(crowds)
		left := len(nodes) - 1
		for _, crowd := range slices.Backward(crowds) {
			orders, left = orders*factorial(min(crowd, left)), max(0, left-crowd)
		}
		// Each step copies the labels so far, and hashes the node's statements.
		size := float64(len(nodes))
		work += size * orders * (4*size*size + 16*float64(statements) + copying)
	}
	return work
}

func factorial(n int) float64 { return math.Round(math.Gamma(float64(n + 1))) }

// A look stands for a blank node's first-degree hash.
type look [sha256.Size]byte

// lookAlikes returns the look of each blank node that shares it with another.
func lookAlikes(mentions map[string][]*ld.Quad) map[string]look {
	looks, count := map[string]look{}, map[look]int{}
	for node, quads := range mentions {
		lines := make([]string, len(quads))
		for i, q := range quads {
			lines[i] = line(q, func(label string) string {
				if label == node {
					return "_:a"
				}
				return "_:z"
			})
		}
		slices.Sort(lines)
		looks[node] = sha256.Sum256([]byte(strings.Join(lines, "")))
		count[looks[node]]++
	}
	for node, l := range looks {
		if count[l] == 1 {
			delete(looks, node)
		}
	}
	return looks
}

// A relation is all that one node can tell of a neighbour that has no label yet.
type relation struct {
	place     int
	predicate ld.Node
	look      look
}

func neighbours(node string, quads []*ld.Quad, looks map[string]look) map[relation][]string {
	crowds := map[relation][]string{}
	for _, q := range quads {
		for place, n := range ends(q) {
			if !ld.IsBlankNode(*n) || (*n).GetValue() == node {
				continue
			}
			if l, alike := looks[(*n).GetValue()]; alike {
				r := relation{place, q.Predicate, l}
				if n == &q.Graph {
					r.predicate = nil
				}
				crowds[r] = append(crowds[r], (*n).GetValue())
			}
		}
	}
	return crowds
}
