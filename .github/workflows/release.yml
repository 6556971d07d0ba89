# A tag such as v0.1.0 publishes the binaries, the image and the chart.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qx "version: ${GITHUB_REF_NAME#v}" helm/Chart.yaml
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" helm/Chart.yaml
      - run: scripts/test

  binaries:
    strategy:
      matrix:
        # The Linux builds need a glibc no newer than that of the image's base.
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo build --release --locked -p muster -p muster-coordinator -p muster-worker
      - name: Pack
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          tar czf "muster-$GITHUB_REF_NAME-$PLATFORM.tar.gz" LICENSE README.md \
            -C target/release muster muster-coordinator muster-worker
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: muster-*.tar.gz

  publish:
    needs: [test, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            mkdir -p "dist/$arch"
            tar xzf release/muster-*-linux-"$arch".tar.gz -C "dist/$arch" muster muster-coordinator muster-worker
          done
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build -f deploy/Dockerfile --build-arg BINARIES=prebuilt --platform linux/amd64,linux/arm64 \
            -t "ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" --push .
      - name: Push the chart
        run: |
          sed -i "s|^  repository: muster$|  repository: ghcr.io/${GITHUB_REPOSITORY,,}|" helm/values.yaml
          helm package helm -d release
          helm registry login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push release/muster-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Make the release
        run: |
          (cd release && sha256sum muster-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes release/*
