<% if kind == "release" %>
name: Release

on:
  push:
    tags: ["v*"]  # starts no build if `invoke release` made or pushed it
<% if version_file %>
    # Starts no job unless release-on-version-change is set. A tag ignores `paths`.
    branches: [<< branch|tojson >>]
    paths: [<< version_file|tojson >>]
<% endif %>
  workflow_dispatch:
    inputs:
      testpypi:
        description: Only a trial on TestPyPI
        type: boolean
        default: true
<% else %>
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      date:
        description: YYYYMMDD; by default today, in UTC
        type: string
<% endif %>

permissions: {}

jobs:
  wheels:
    if: ${{ !github.event.repository.fork }}
    uses: ./.github/workflows/wheelyard.yml
<% if kind == "nightly" %>
    with:
      nightly: true
      date: ${{ inputs.date || '' }}
<% endif %>
    permissions:
      contents: read
    secrets:
      WHEELYARD_REMOTE_CACHE: ${{ secrets.WHEELYARD_REMOTE_CACHE }}

  publish:
    needs: wheels
    if: ${{ needs.wheels.outputs.jobs != '[]' }}
    runs-on: ubuntu-24.04
    environment: << kind >>
    concurrency: << kind >>
    permissions:
      contents: write  # the tag, the GitHub release and the index's branch
<% if kind == "release" %>
      id-token: write  # trusted publishing
<% endif %>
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
<% if kind == "release" %>
          GITHUB_TOKEN: ${{ !inputs.testpypi && github.token || '' }}
          TRIAL: ${{ inputs.testpypi && 'yes' || '' }}
        run: invoke << tasks >>release --yes --remote origin --wheels "$RUNNER_TEMP/wheels" ${TRIAL:+--testpypi}
<% else %>
          GITHUB_TOKEN: ${{ github.token }}
          DATE: ${{ needs.wheels.outputs.date }}
        run: invoke << tasks >>nightly --yes --remote origin --date "$DATE" --wheels "$RUNNER_TEMP/wheels"
<% endif %>
      - name: Keep the default destination, a folder
        uses: actions/upload-artifact@v4
        with:
          name: releases
          path: releases
          if-no-files-found: ignore
          overwrite: true
          compression-level: 0
