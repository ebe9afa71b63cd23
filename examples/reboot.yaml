# yaml-language-server: $schema=../schema/config.schema.json
# The action `reboot`, for hosts with or without systemd. docs/using/actions.md explains it.
# The pod is privileged, so it needs a namespace that allows that, and in which only administrators can make pods:
#   kubectl create namespace caretaker-actions
#   kubectl label namespace caretaker-actions pod-security.kubernetes.io/enforce=privileged
actions:
  reboot:
    until: rebooted
    timeout: 20m
    job:
      namespace: caretaker-actions
      spec:
        hostPID: true
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: 1
        containers:
          - name: reboot
            image: busybox:1.37 # any image with sh and chroot will do
            securityContext: {privileged: true, runAsUser: 0}
            command:
              - sh
              - -ec
              - |
                # A kubelet can start this pod again after the reboot. The boot id then differs.
                read -r boot_id < /proc/sys/kernel/random/boot_id
                if [ "$boot_id" != "${NODE_BOOT_ID:?the node reports no boot id}" ]; then
                  echo "The node has rebooted already."
                  exit 0
                fi
                exec chroot /proc/1/root /bin/sh -c '
                  PATH=/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin
                  sync
                  if [ -d /run/systemd/system ]; then exec systemctl reboot; else exec reboot; fi'
