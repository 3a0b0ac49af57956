package webhook

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"

	"example.com/weir/authz"
	weirv1 "example.com/weir/proto/weir/v1"
)

const (
	plainText = "text"
	// maxSignatures bounds the work that one request can ask of a scheme.
	maxSignatures = 8
)

// algorithms gives the hash of each HMAC, and nil for Ed25519.
var algorithms = map[string]func() hash.Hash{"hmac-sha256": sha256.New, "hmac-sha512": sha512.New, "hmac-sha1": sha1.New, "ed25519": nil}

type decoder func(string) ([]byte, error)

var decoders = map[string]decoder{
	"hex":       hex.DecodeString,
	"base64":    func(s string) ([]byte, error) { return base64.RawStdEncoding.DecodeString(strings.TrimRight(s, "=")) },
	"base64url": func(s string) ([]byte, error) { return base64.RawURLEncoding.DecodeString(strings.TrimRight(s, "=")) },
}

type scheme struct {
	*weirv1.WebhookScheme
	hash           func() hash.Hash
	signatureBytes int
}

func newScheme(field string, spec *weirv1.WebhookScheme) (*scheme, error) {
	s := &scheme{spec, algorithms[spec.GetAlgorithm()], ed25519.SignatureSize}
	if s.hash != nil {
		s.signatureBytes = s.hash().Size()
	}
	encodings := slices.Sorted(maps.Keys(decoders))
	keyEncodings := encodings
	if s.hash != nil {
		keyEncodings = append(slices.Clip(encodings), plainText)
	}
	return s, cmp.Or(
		authz.CheckOneOf(field+".algorithm", spec.GetAlgorithm(), slices.Sorted(maps.Keys(algorithms))...),
		authz.CheckOneOf(field+".encoding", spec.GetEncoding(), encodings...),
		authz.CheckOneOf(field+".keyEncoding", cmp.Or(spec.GetKeyEncoding(), plainText), keyEncodings...),
	)
}

// Key is a secret, decoded for one scheme of a contract.
type Key struct {
	scheme *scheme
	bytes  []byte
}

// Keys decodes a text of one secret a line. It returns those that are usable even if others are not.
// The error holds the name, and no part of a secret.
func (c *Contract) Keys(name, text string) (keys []Key, err error) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if key, problem := c.key(line); problem != nil {
			err = fmt.Errorf("the secret %s %w", name, problem)
		} else {
			keys = append(keys, key)
		}
	}
	return keys, err
}

// key needs the secret's prefix to choose among several schemes, so that a public key can never serve
// as an HMAC secret.
func (c *Contract) key(secret string) (Key, error) {
	var prefixes []string
	for _, s := range c.schemes {
		if rest, ok := strings.CutPrefix(secret, s.GetKeyPrefix()); ok || len(c.schemes) == 1 {
			return s.key(rest)
		}
		prefixes = append(prefixes, s.GetKeyPrefix())
	}
	return Key{}, fmt.Errorf("must start with %s", strings.Join(prefixes, " or "))
}

func (s *scheme) key(text string) (Key, error) {
	key := Key{s, []byte(text)}
	if decode := decoders[s.GetKeyEncoding()]; decode != nil {
		var err error
		if key.bytes, err = decode(text); err != nil {
			return Key{}, fmt.Errorf("is not %s", s.GetKeyEncoding())
		}
	}
	switch {
	case len(key.bytes) == 0:
		return Key{}, errors.New("is empty")
	case s.hash == nil && len(key.bytes) != ed25519.PublicKeySize:
		return Key{}, fmt.Errorf("has %d bytes, where an Ed25519 public key has %d", len(key.bytes), ed25519.PublicKeySize)
	}
	return key, nil
}

// signatures decodes the items that have this scheme's form.
func (s *scheme) signatures(items [][]byte) (found [][]byte) {
	for _, item := range items {
		text, ok := bytes.CutPrefix(item, []byte(s.GetPrefix()))
		if !ok || len(found) == maxSignatures {
			continue
		}
		if signature, err := decoders[s.GetEncoding()](string(text)); err == nil && len(signature) == s.signatureBytes {
			found = append(found, signature)
		}
	}
	return found
}

// made reports whether the key made any of the signatures over the parts of a message.
func (k Key) made(signatures, message [][]byte) bool {
	if k.scheme.hash == nil {
		whole := bytes.Join(message, nil)
		return slices.ContainsFunc(signatures, func(signature []byte) bool { return ed25519.Verify(k.bytes, whole, signature) })
	}
	want := sum(hmac.New(k.scheme.hash, k.bytes), message...)
	return slices.ContainsFunc(signatures, func(signature []byte) bool { return hmac.Equal(signature, want) })
}

func sum(h hash.Hash, parts ...[]byte) []byte {
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}
