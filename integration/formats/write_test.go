package formats

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"example.com/weir/integration/rig"
	"example.com/weir/internal/audit"
	weirv1 "example.com/weir/proto/weir/v1"
)

// write lives through half an hour on the real binaries, and leaves in folder what they stored.
func write(t *testing.T, folder string) {
	in, began := newInstall(t), time.Now().Add(-30*time.Minute)
	in.setClock(began)
	in.startPolicyd()
	in.StartDataPlane()
	known := in.addRulesAndKeys()
	_, known.Cookie = in.panel("POST", "/sign-in", "", strings.NewReader("token="+adminToken))

	log := filepath.Join(t.TempDir(), "access.log")
	line := `crawler.example - - [` + began.Add(-2*time.Hour).Format("02/Jan/2006:15:04:05 -0700") + `] "POST /auth/login HTTP/1.1" 200 1` + "\n"
	require.NoError(t, os.WriteFile(log, []byte(strings.Repeat(line, 4)), 0o600))
	in.weirctl("import", log)
	require.Equal(t, []int{200, 200, 200, 403, 403}, in.Repeat(5, rig.Request{Method: "POST", Path: "/auth/login", From: "203.0.113.7"}))
	in.awaitRequests(9)
	in.Repeat(2, rig.Request{Path: "/search/12345?q=private", From: "2001:db8::1", Header: http.Header{"User-Agent": {"browser/1"}}})
	in.awaitRequests(11)

	// Redis loses a batch.
	in.Policyd[0].Stop()
	in.unconsumedBatch("/lost")
	require.NoError(t, in.redis.FlushAll(t.Context()).Err())
	in.startPolicyd()

	in.setClock(time.Now())
	rig.Eventually(t, func(c *assert.CollectT) {
		require.Equal(c, 7, in.sql(c, "history", "SELECT MAX(requests) FROM history_blocks"), "the blocks before the gap are compacted")
	})
	in.weirctl("webhook", "create", "github", "--path", "/hooks/github", "--provider", "github", "--secret", "github", "--backoff", "1h", "--deliver-to", in.AppURL)
	in.AwaitPolicy()
	in.addWebhookEvents()
	in.awaitRequests(14)

	in.Policyd[0].Stop()
	// As if the machine had restarted since: its uptime would tell policyd that the reader's clock is set back.
	in.sql(t, "weir", "UPDATE policy SET boot_id = '' RETURNING 1")
	known.WrittenAt = time.Now().UTC()
	encoded, err := json.MarshalIndent(known, "", "  ")
	require.NoError(t, err)
	files := map[string][]byte{"facts.json": append(encoded, '\n'), "audit-batch.pb": in.unconsumedBatch("/in-redis")}
	kept := []string{"webhook-key", "webhook-signing-secret"}
	for _, database := range databases {
		kept = append(kept, database+".db")
	}
	for _, name := range kept {
		files["data/"+name], err = os.ReadFile(filepath.Join(in.DataDir, name))
		require.NoError(t, err)
	}
	require.NoError(t, os.MkdirAll(filepath.Join(folder, "data"), 0o755))
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
}

func (in *install) addRulesAndKeys() facts {
	for _, command := range []string{
		"rule|create|login|--route|POST /auth/login|--max|3|--window|5m|--action|block|--block|10m|--exempt|10.0.0.0/8|--reason|stuffing",
		"rule|report|login", "rule|enforce|login|--for|24h",
		"rule|create|search|--route|GET /search/{id}|--max|9", "rule|report|search", "rule|update|search|--max|1",
		"rule|create|export|--route|* /export/**|--host|shop.example|--max|50|--key-by|route|--action|delay|--delay|250ms",
		"rule|report|export", "rule|enforce|export", "rule|revert|export",
		"rule|create|gone|--route|/gone|--max|1", "rule|delete|gone",
	} {
		in.weirctl(strings.Split(command, "|")...)
	}
	known := facts{
		ReaderToken:  strings.TrimSpace(in.weirctl("key", "create", "reader", "--role", "read-only")),
		RevokedToken: strings.TrimSpace(in.weirctl("key", "create", "left", "--role", "admin")),
	}
	in.weirctl("key", "revoke", "left")
	in.AwaitPolicy()
	return known
}

func (in *install) addWebhookEvents() {
	for _, event := range []string{"completed", "dead", "queued"} {
		mac := hmac.New(sha256.New, []byte(providerSecret))
		mac.Write([]byte(payload(event)))
		require.Equal(in.t, 200, in.Send(rig.Request{Method: "POST", Path: "/hooks/github", From: "192.0.2.9", Body: payload(event), Header: http.Header{
			"X-Github-Delivery": {event}, "X-Github-Event": {"push"}, "X-Hub-Signature-256": {fmt.Sprintf("sha256=%x", mac.Sum(nil))},
		}}).Status)
	}
	rig.Eventually(in.t, func(c *assert.CollectT) { require.Equal(c, storedEvents, in.webhookEvents(c)) })
}

// unconsumedBatch sends one request while policyd is down, and returns its batch as Redis holds it.
func (in *install) unconsumedBatch(path string) (encoded []byte) {
	in.Send(rig.Request{Path: path, From: "192.0.2.1"})
	rig.Eventually(in.t, func(c *assert.CollectT) {
		for _, entry := range in.redis.XRange(in.t.Context(), audit.StreamName(0), "-", "+").Val() {
			batch, data := &weirv1.AuditBatch{}, fmt.Append(nil, entry.Values["batch"])
			if require.NoError(c, proto.Unmarshal(data, batch)); len(batch.GetSources()) > 0 {
				encoded = data
			}
		}
		require.NotEmpty(c, encoded)
	})
	return encoded
}
