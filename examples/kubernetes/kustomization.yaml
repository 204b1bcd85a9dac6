# Set the image and the store here, make the secret, and run `kubectl apply -k .`. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [fuzz.yaml, merge.yaml]
images:
  - name: kraken-target
    newName: your-registry/kraken-target
    newTag: "1"
configMapGenerator:
  - name: kraken
    literals:
      - STORE=s3://your-bucket/campaign
      - AWS_REGION=us-east-1
      - TIME=8h
