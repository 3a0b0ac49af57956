version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # Calls answer with the resource itself, so that its fields are at the top level of the JSON.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    - FILE
