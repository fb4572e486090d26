# What a pod needs for the sandbox. Merge it into your own; ../deployment.md has the node's variables and volumes.
# It needs Kubernetes 1.33, containerd 2 and Linux 6.3.
apiVersion: v1
kind: Pod
metadata:
  name: tidecode
spec:
  # An unmasked /proc is allowed only in a pod with a user namespace of its own.
  hostUsers: false
  containers:
    - name: node
      image: tidecode
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        # Bubblewrap makes namespaces and mounts /proc, which the defaults forbid.
        procMount: Unmasked
        seccompProfile: { type: Unconfined }
        # On an Ubuntu node, load bwrap.apparmor and use { type: Localhost, localhostProfile: bwrap }.
        appArmorProfile: { type: Unconfined }
