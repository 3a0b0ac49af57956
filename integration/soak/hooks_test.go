package soak

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	stripe "github.com/stripe/stripe-go/v85/webhook"

	"example.com/weir/integration/rig"
)

const (
	hookPath       = "/hooks/pay"
	providerSecret = "whsec_soak"
)

// hooks is a provider and the application. The application fails each event's first attempt, so that
// every fault finds acknowledged events in the queue.
type hooks struct {
	t   *testing.T
	url string

	mu           sync.Mutex
	events       map[string]*event // By body.
	acknowledged int
}

type event struct {
	acknowledged, delivered bool
	key                     string
}

func newHooks(t *testing.T) *hooks {
	h := &hooks{t: t, events: map[string]*event{}}
	app := httptest.NewServer(h)
	t.Cleanup(app.Close)
	h.url = app.URL
	return h
}

// send posts an event twice.
func (h *hooks) send(r *rig.Rig, id int, from string) {
	body, e := fmt.Sprintf(`{"id":"evt_%d","type":"invoice.paid"}`, id), &event{}
	h.mu.Lock()
	h.events[body] = e
	h.mu.Unlock()
	signed := stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: []byte(body), Secret: providerSecret})
	for range 2 {
		answer, _ := r.Try(rig.Request{Method: http.MethodPost, Path: hookPath, Body: body, From: from, Header: http.Header{"Stripe-Signature": {signed.Header}}})
		h.mu.Lock()
		assert.False(h.t, e.acknowledged && answer.Body == "accepted\n", "a repeat of %s started a second job", body)
		if answer.Status == 200 && !e.acknowledged {
			e.acknowledged = true
			h.acknowledged++
		}
		h.mu.Unlock()
	}
}

func (h *hooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // policyd was killed part of the way.
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch e, key := h.events[string(body)], r.Header.Get("Idempotency-Key"); {
	case e == nil:
		h.t.Errorf("%q was delivered, and never sent", body)
	case e.key == "":
		e.key = key
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		assert.Equal(h.t, e.key, key, "%s has two jobs", body)
		e.delivered = true
	}
}

// requireDelivered returns how many events were acknowledged.
func (h *hooks) requireDelivered(t require.TestingT) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	for body, e := range h.events {
		require.False(t, e.acknowledged && !e.delivered, "%s was acknowledged, and not delivered", body)
	}
	return h.acknowledged
}
