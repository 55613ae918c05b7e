# For a cluster whose own controllers stay on, such as EKS, GKE or AKS. It renews and expires annotated
# token Secrets, and counts all of them. It needs no key, and deletes nothing.
controllers:
  serviceAccount: false
  token: false
  legacyTokenTracking: false
  legacyTokenCleaner: false
  rootCAPublisher: false

# Outside kube-system, some providers admit the system classes only with a quota.
priorityClassName: ""
