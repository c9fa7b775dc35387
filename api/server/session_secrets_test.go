package server

import (
	"crypto/sha256"
	"testing"
	"time"
)

func TestSecretsExpireAndAreBounded(t *testing.T) {
	var s secrets
	now, one, other := time.Now(), identity{subject: "a/one"}, identity{subject: "a/other"}
	issue := func(to identity) [32]byte { return sha256.Sum256([]byte(s.issue(to, now, linkLife))) }

	late, kept, oldest := issue(other), issue(other), issue(one)
	if end := now.Add(linkLife); s.find(late, end.Add(-1)) == nil || s.find(late, end) != nil || s.take(late, end) != nil {
		t.Error("a secret must last exactly its life")
	}
	for range maxSecrets {
		issue(one)
	}
	if s.find(oldest, now) != nil || s.find(kept, now) == nil || len(s.byHash) != maxSecrets+1 {
		t.Errorf("one identity's surplus must end its own oldest secret and no other; %d are held", len(s.byHash))
	}
	now = now.Add(linkLife)
	if issue(one); len(s.byHash) != 1 || len(s.issued) != 1 {
		t.Errorf("%d secrets of %d identities are held after all but one expired", len(s.byHash), len(s.issued))
	}
}
