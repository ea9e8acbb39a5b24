# Builds and tests every wheel of a release or a nightly. The matrix is in pyproject.toml.
name: Wheels

on:
  workflow_call:
    inputs:
      nightly:
        type: boolean
        default: false
      date:
        description: Of the nightly; by default today
        type: string
        default: ""
    secrets:
      WHEELYARD_REMOTE_CACHE:
        required: false
    outputs:
      jobs:
        description: Is [] if there is nothing to publish
        value: ${{ jobs.plan.outputs.jobs }}
      date:
        value: ${{ jobs.plan.outputs.date }}

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  BUILDER: << builder|tojson >>  # local or cibuildwheel; empty to choose by target

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      tests: ${{ steps.plan.outputs.tests }}
      date: ${{ steps.plan.outputs.date }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Fetch what tells whether the tag is already being released
        if: ${{ github.event_name == 'push' && github.ref_type == 'tag' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          TAG: ${{ github.ref_name }}
        # The tag itself too, since the checkout may have dropped its message.
        run: |
          git -c credential.helper='!gh auth git-credential' fetch --force origin \
            "refs/tags/$TAG:refs/tags/$TAG" "refs/wheelyard/claims/*:refs/wheelyard/claims/*"
      - uses: ./.github/actions/wheelyard-set-up
      - id: plan
        env:
          EVENT: ${{ github.event_name == 'push' && github.ref_type == 'branch' && 'version-change' || github.event_name }}
          TAG: ${{ github.event_name == 'push' && github.ref_type == 'tag' && github.ref_name || '' }}
          NIGHTLY: ${{ inputs.nightly && 'yes' || '' }}
          DATE: ${{ inputs.date }}
        # The date is chosen once, since the other jobs may start after midnight.
        run: |
          date=${NIGHTLY:+${DATE:-$(date -u +%Y%m%d)}}
          jobs=$(invoke << tasks >>jobs --event "$EVENT" --tag "$TAG" --nightly "$date")
          tests=$(invoke << tasks >>jobs --tests --event "$EVENT" --tag "$TAG" --nightly "$date")
          printf 'jobs=%s\ntests=%s\ndate=%s\n' "$jobs" "$tests" "$date" | tee -a "$GITHUB_OUTPUT"

  build:
    needs: plan
    if: ${{ needs.plan.outputs.jobs != '[]' }}
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/wheelyard-set-up
      - name: Take what an earlier attempt finished
        uses: actions/download-artifact@v5
        with:
          pattern: ${{ matrix.name }}
          merge-multiple: true
          path: dist
      - env:
          JOB: ${{ matrix.name }}
          DATE: ${{ needs.plan.outputs.date }}
          WHEELYARD_REMOTE_CACHE: ${{ secrets.WHEELYARD_REMOTE_CACHE }}
        run: invoke << tasks >>job "$JOB" --builder "$BUILDER" --nightly "$DATE"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist
          overwrite: true
          compression-level: 0

  test:
    needs: [plan, build]
    if: ${{ needs.plan.outputs.tests != '[]' }}
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.tests) }}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/wheelyard-set-up
      - name: Take the wheels
        uses: actions/download-artifact@v5
        with:
          pattern: "{packages,${{ matrix.after }}}"
          merge-multiple: true
          path: dist
      - env:
          JOB: ${{ matrix.name }}
          DATE: ${{ needs.plan.outputs.date }}
        run: invoke << tasks >>job "$JOB" --nightly "$DATE"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/**/*.test.json
          overwrite: true
