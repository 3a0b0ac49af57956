// Package shadow turns recorded traffic into evidence: what a rule would have done (Report), what
// other limits would have done (Curve), and which limit the traffic suggests (Suggest). Every
// judgement comes from authz.Limiter, the code that judges live traffic. Curves and
// suggestions spare it only the requests that provably cannot reach a limit.
package shadow
