// Package shadow turns recorded traffic into evidence: what a rule would have done (Report), what
// other limits would have done (Curve), and which limit the traffic suggests (Suggest). Every
// judgement comes from authz.Limiter, the code that judges live traffic.
package shadow
