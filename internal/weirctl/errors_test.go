package weirctl

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAnHTTPPortIsToldFromPolicyd(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/html")
		}))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(http2)
		server.Start()
		t.Cleanup(server.Close)
		addr := server.Listener.Addr().String()
		fails(t, "rule list --admin-token t --policyd "+addr, "the server at "+addr+" answers HTTP, not gRPC")
	}
}
