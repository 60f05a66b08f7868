#!/bin/bash
# Runs its arguments beside a Kubernetes API server. Start it in new network and PID namespaces.
set -eu
ip link set lo up
openssl genrsa -out account.key 2048 2>/dev/null
echo 'secret,tester,1,system:masters' >tokens.csv
etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --bind-address 127.0.0.1 \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens.csv \
    --service-account-key-file account.key --service-account-signing-key-file account.key \
    --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24 >server.log 2>&1 &
"$@"
