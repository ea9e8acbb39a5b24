name: Release

on:
  push:
    tags: ["v*"]  # starts no build if `invoke release` made or pushed it
    # Starts no job unless release-on-version-change is set. A tag ignores `paths`.
    branches: ["main"]
    paths: ["version.py"]
  workflow_dispatch:
    inputs:
      testpypi:
        description: Only a trial on TestPyPI
        type: boolean
        default: true

permissions: {}

jobs:
  wheels:
    if: ${{ !github.event.repository.fork }}
    uses: ./.github/workflows/wheelyard.yml
    permissions:
      contents: read
    secrets:
      WHEELYARD_REMOTE_CACHE: ${{ secrets.WHEELYARD_REMOTE_CACHE }}

  publish:
    needs: wheels
    if: ${{ needs.wheels.outputs.jobs != '[]' }}
    runs-on: ubuntu-24.04
    environment: release
    concurrency: release
    permissions:
      contents: write  # the tag, the GitHub release and the index's branch
      id-token: write  # trusted publishing
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/wheelyard-set-up
      - uses: ./.github/actions/wheelyard-gather
      # Without --remote, the tag could stay on this machine, and the next run would repeat this one.
      - env:
          GITHUB_TOKEN: ${{ !inputs.testpypi && github.token || '' }}
          TRIAL: ${{ inputs.testpypi && 'yes' || '' }}
        run: invoke release --yes --remote origin --wheels "$RUNNER_TEMP/wheels" ${TRIAL:+--testpypi}
      - name: Keep the default destination, a folder
        uses: actions/upload-artifact@v4
        with:
          name: releases
          path: releases
          if-no-files-found: ignore
          overwrite: true
          compression-level: 0
