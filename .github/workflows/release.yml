name: Release

on:
  push:
    tags: ["v*"]
    # Starts no job unless release-on-version-change is set. A tag ignores `paths`.
    branches: [main]
    paths: [version.py]
  workflow_dispatch:
    inputs:
      testpypi:
        description: Only a trial on TestPyPI
        type: boolean
        default: true

permissions: {}

concurrency:
  group: release
  cancel-in-progress: false

defaults:
  run:
    shell: bash

env:
  BUILDER: cibuildwheel

jobs:
  plan:
    if: ${{ !github.event.repository.fork }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: plan
        env:
          EVENT: ${{ github.event_name == 'push' && github.ref_type == 'branch' && 'version-change' || '' }}
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
        run: |
          jobs=$(invoke jobs --event "$EVENT" --tag "$TAG")
          echo "jobs=$jobs" | tee -a "$GITHUB_OUTPUT"

  build:
    needs: plan
    if: ${{ needs.plan.outputs.jobs != '[]' }}
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - name: Take what an earlier attempt finished
        uses: actions/download-artifact@v5
        with:
          pattern: ${{ matrix.name }}
          merge-multiple: true
          path: dist
      - env:
          JOB: ${{ matrix.name }}
          WHEELYARD_REMOTE_CACHE: ${{ secrets.WHEELYARD_REMOTE_CACHE }}
        run: invoke job "$JOB" --builder "$BUILDER"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist
          overwrite: true
          compression-level: 0

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write  # the tag, the GitHub release and the index's branch
      id-token: write  # trusted publishing
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/download-artifact@v5
        with:
          path: ${{ runner.temp }}/wheels
      - run: |
          git config --global user.name "github-actions[bot]"
          git config --global user.email "github-actions[bot]@users.noreply.github.com"
          git config --global credential.helper '!gh auth git-credential'
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          TRIAL: ${{ inputs.testpypi && 'yes' || '' }}
        run: invoke release --yes --wheels "$RUNNER_TEMP/wheels" ${TRIAL:+--testpypi}
      - name: Keep the default destination, a folder
        uses: actions/upload-artifact@v4
        with:
          name: releases
          path: releases
          if-no-files-found: ignore
          overwrite: true
          compression-level: 0
