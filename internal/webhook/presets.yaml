# The providers that Weir knows, as contracts. docs/webhook-providers.md says which facts are unconfirmed.

standard: &standard
  signature: header:webhook-signature|header:svix-signature
  separator: " "
  schemes:
    - {prefix: "v1,", algorithm: hmac-sha256, encoding: base64, keyEncoding: base64, keyPrefix: whsec_}
    - {prefix: "v1a,", algorithm: ed25519, encoding: base64, keyEncoding: base64, keyPrefix: whpk_}
  signed: "{id}.{timestamp}.{body}"
  timestamp: header:webhook-timestamp|header:svix-timestamp
  eventId: [header:webhook-id|header:svix-id]
  eventType: body:type|body:event_type
  taskId: body:data.id
  resendSec: 345600

svix:
  <<: *standard
  resendSec: 7776000

openai: *standard

replicate:
  <<: *standard
  eventType: body:status
  taskId: body:id

mux:
  signature: header:mux-signature
  separator: ","
  schemes: [{prefix: v1=, algorithm: hmac-sha256, encoding: hex}]
  signed: "{timestamp}.{body}"
  timestamp: signature:t=
  eventId: [body:id]
  eventType: body:type
  tenant: body:environment.id
  taskId: body:object.id|body:data.id
  resendSec: 86400

cloudflare-stream:
  signature: header:webhook-signature
  separator: ","
  schemes: [{prefix: sig1=, algorithm: hmac-sha256, encoding: hex}]
  signed: "{timestamp}.{body}"
  timestamp: signature:time=
  eventId: [body:uid, body:status.state]
  eventType: body:status.state
  taskId: body:uid

api-video:
  signature: header:x-api-video-signature
  schemes: [{algorithm: hmac-sha256, encoding: hex}]
  signed: "{body}"
  # A live stream starts and ends many times, so its events, which name no video, differ by their time.
  eventId: [body:type, body:videoId|body:emittedAt, body:liveStreamId, body:encoding, body:quality, body:captionId|body:summaryId]
  eventType: body:type
  taskId: body:videoId|body:liveStreamId

zoom:
  signature: header:x-zm-signature
  schemes: [{prefix: v0=, algorithm: hmac-sha256, encoding: hex}]
  signed: "v0:{timestamp}:{body}"
  timestamp: header:x-zm-request-timestamp
  eventId:
    - body:event_ts
    - body:event
    - body:payload.object.uuid|body:payload.object.id|body:payload.object.call_id|body:payload.object.message_id
    - body:payload.object.participant.user_id|body:payload.object.registrant.id
    - body:payload.object.participant.participant_uuid|body:payload.object.participant.id
  eventType: body:event
  tenant: body:payload.account_id
  taskId: body:payload.object.id
  handshake: zoom
  resendSec: 5100

stripe:
  signature: header:stripe-signature
  separator: ","
  schemes: [{prefix: v1=, algorithm: hmac-sha256, encoding: hex}]
  signed: "{timestamp}.{body}"
  timestamp: signature:t=
  eventId: [body:id]
  eventType: body:type
  tenant: body:account
  taskId: body:data.object.id
  resendSec: 2592000

github:
  signature: header:x-hub-signature-256
  schemes: [{prefix: sha256=, algorithm: hmac-sha256, encoding: hex}]
  signed: "{body}"
  eventId: [header:x-github-delivery]
  eventType: header:x-github-event
  tenant: body:organization.login|body:repository.owner.login
  resendSec: 604800

slack:
  signature: header:x-slack-signature
  schemes: [{prefix: v0=, algorithm: hmac-sha256, encoding: hex}]
  signed: "v0:{timestamp}:{body}"
  timestamp: header:x-slack-request-timestamp
  eventId: [body:event_id]
  eventType: body:event.type|body:type
  tenant: body:team_id
  handshake: slack
  resendSec: 86400

shopify:
  signature: header:x-shopify-hmac-sha256
  schemes: [{algorithm: hmac-sha256, encoding: base64}]
  signed: "{body}"
  eventId: [header:x-shopify-webhook-id|header:x-shopify-event-id]
  eventType: header:x-shopify-topic
  tenant: header:x-shopify-shop-domain
  taskId: body:id
  resendSec: 14400

unsigned:
  eventType: body:type
