# It has no permissions. It gives the pods an identity of their own in a mesh.
apiVersion: v1
kind: ServiceAccount
{{ include "weir.metadata" (list . "pods") }}
automountServiceAccountToken: false
