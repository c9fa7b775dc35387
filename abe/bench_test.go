package abe

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"testing"
	"time"
)

// BenchmarkSealing sets 200 bytes under a cached data key beside bare AES-GCM and
// beside CP-ABE on each message. They take turns, so that a change in the machine's
// load falls on all alike, and all write into a buffer that they reuse.
func BenchmarkSealing(b *testing.B) {
	payload, buffer, nonce := bytes.Repeat([]byte("x"), 200), make([]byte, 0, 512), make([]byte, nonceSize)
	data, opening := newKeyPair("")
	bare := must(cipher.NewGCM(must(aes.NewCipher(make([]byte, 32)))))
	public := testMaster().Public()
	formula := must(public.schema.policy(testPolicy, ""))
	sealed, bareSealed := must(data.Seal(nil, testTopic, payload)), bare.Seal(nil, nonce, payload, nil)
	abeSealed := must(public.key.Encrypt(rand.Reader, formula, payload))

	compare := func(ours, gcm, abe func()) func(*testing.B) {
		return func(b *testing.B) {
			const many = 50_000
			var total [3]float64
			for b.Loop() {
				for i, f := range []func(){ours, gcm, abe} {
					times, start := []int{many, many, 1}[i], time.Now()
					for range times {
						f()
					}
					total[i] += float64(time.Since(start)) / float64(times)
				}
			}
			b.ReportMetric(total[0]/float64(b.N), "ns/op")
			b.ReportMetric(total[0]/total[1], "x-bare-GCM")
			b.ReportMetric(total[2]/total[0], "x-faster-than-ABE")
		}
	}
	b.Run("seal", compare(
		func() { must(data.Seal(buffer, testTopic, payload)) },
		func() { bare.Seal(buffer, nonce, payload, nil) },
		func() { must(public.key.Encrypt(rand.Reader, formula, payload)) }))
	b.Run("open", compare(
		func() { must(opening.Open(buffer, testTopic, sealed)) },
		func() { must(bare.Open(buffer, nonce, bareSealed, nil)) },
		func() { must(testKey().key.Decrypt(abeSealed)) }))
}
