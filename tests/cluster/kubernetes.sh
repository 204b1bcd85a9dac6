# shellcheck shell=bash
# Has a real API server admit examples/kubernetes, under the strictest standard for pods. No pod is run.
examples=${checkout:?}/examples/kubernetes

echo 'test-token,tester,1,system:masters' > tokens
openssl genrsa -out accounts.key 2048 2> /dev/null
etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  2> etcd.log &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --cert-dir certificates --token-auth-file tokens \
  --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer test --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key 2> apiserver.log &
control() {
  HOME=$PWD kubectl --kubeconfig /dev/null --server https://127.0.0.1:6443 --token test-token \
    --certificate-authority certificates/apiserver.crt "$@"
}
await control get --raw /readyz
await control label namespace default pod-security.kubernetes.io/warn=restricted
apply() { control apply --dry-run=server --validate=strict --warnings-as-errors "$@"; }
apply --kustomize "$examples"

echo "a misspelt field and a lax pod are refused"
for change in s/completionMode/completionMod/ s/runAsNonRoot:.true/runAsNonRoot:\ false/; do
  if sed "$change" "$examples/fuzz.yaml" | apply --filename - > /dev/null 2>&1; then exit 1; fi
done

echo "the Containerfile's commands are sound, and its packages exist"
sed -e ':join' -e '/\\$/{N;s/\\\n//;b join}' "$examples/Containerfile" | sed -n 's/^RUN //p' > commands
shellcheck --shell sh commands
grep -o 'recommends [^/]*' commands | cut -d ' ' -f 2- | xargs apt-get install --simulate > /dev/null

echo "as process 1 and as nobody, with no capabilities, a node fuzzes and ends at SIGTERM"
chmod 777 .
cp "$(command -v kraken)" .
kraken-cc -g -O1 -fsanitize=fuzzer,address "$checkout/tests/programs/tickets.c" -o target
unshare --pid --fork --mount-proc setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs \
  --bounding-set -all ./kraken fuzz ./target -o work --sync "file://$PWD/store" 2> node.log &
pod=$!
is_in_state() { kraken status "file://$PWD/store" --json | jq --exit-status ".executions > 0 and .nodes[0].state == \"$1\""; }
await is_in_state running
read -r first _ < <(cat "/proc/$pod/task/$pod/children" && echo)
kill -TERM "$first"
wait "$pod"
is_in_state ended > /dev/null
