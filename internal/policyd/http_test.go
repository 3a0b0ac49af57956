package policyd_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestJSONCalls(t *testing.T) {
	s := start(t, seeds...)
	require.Equal(t, gjson.Number, s.admin("POST /v1/rules?reason=spike", loginRule).Get("id").Type)
	require.Equal(t, `["admin","spike"]`, s.admin("GET /v1/changes?rule=login&pageSize=1", "").Get("changes.0.[actor,reason]").Raw)
	s.call(adminToken, "POST /v1/rules/login/enforce", "", http.StatusConflict)

	lines := strings.Split(strings.TrimSpace(s.call(adminToken, "POST /v1/reports/stream", `{"name":"login"}`, http.StatusOK)), "\n")
	require.Equal(t, "0", gjson.Get(lines[len(lines)-1], "result.report.matched").Raw)
	enforced := s.admin("POST /v1/rules/login/enforce", `{"revision":1}`)
	require.Equal(t, enforced.Raw, s.admin("PATCH /v1/rules/login", enforced.Raw).Raw, "a rule can be sent back as it came")
	require.Equal(t, `[30,"POST /login",2,"shadow"]`, s.admin("PATCH /v1/rules/login", `{"maxRequests":30}`).Get("[maxRequests,route,revision,mode]").Raw)

	refused := s.call(adminToken, "PATCH /v1/rules/login", `{"windowSec":86401}`, http.StatusBadRequest)
	require.Equal(t, `["windowSec","must be from 1 to 86400"]`, gjson.Get(refused, "details.0.fieldViolations.0.[field,description]").Raw)

	before := s.admin("GET /v1/changes", "").Raw
	for _, bad := range []struct {
		call, body string
		status     int
		says       string
	}{
		{"POST /v1/rules", loginRule, 409, "already exists"},
		{"POST /v1/rules", `{"name":"a","route":"/","maxRequests":1,"windowSecs":5}`, 400, "windowSecs"},
		{"POST /v1/rules", `{"name":"a","route":"/","maxRequests":1e10}`, 400, "maxRequests"},
		{"POST /v1/rules", `{"name":`, 400, "unexpected end"},
		{"POST /v1/rules", `{"name":"a","route":"/","maxRequests":1} {"name":"b"}`, 400, "after top-level value"},
		{"POST /v1/rules", strings.Repeat(" ", 1<<20+1), 413, "at most 1048576"},
		{"PATCH /v1/rules/login", `{"max":5}`, 400, "max"},
		{"PATCH /v1/rules/login?revison=1", `{"maxRequests":5}`, 400, "revison"},
		{"PATCH /v1/rules/login?revision=1", `{"maxRequests":5}`, 409, "at revision 2"},
		{"DELETE /v1/rules/login?reason=%ff", "", 400, "UTF-8"},
		{"GET /v1/rules/%ff", "", 400, "UTF-8"},
		{"GET /v1/rules/other", "", 404, "no rule named"},
		{"GET /v1/changes?pageSize=1001", "", 400, "from 1 to 1000"},
		{"GET /v1/rule", "", 404, "there is no call"},
		{"PUT /v1/rules/login", loginRule, 405, "there is no call"},
	} {
		code, answer, err := s.try(adminToken, bad.call, bad.body)
		require.NoError(t, err)
		require.Equal(t, bad.status, code, "%s: %s", bad.call, answer)
		require.Contains(t, gjson.Get(answer, "message").String(), bad.says, bad.call)
	}
	require.Equal(t, before, s.admin("GET /v1/changes", "").Raw)
	s.admin("POST /v1/import", strings.Repeat(" ", 2<<20)+"{}")
}
