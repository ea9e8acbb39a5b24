name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      date:
        description: YYYYMMDD; by default today, in UTC
        type: string

permissions: {}

jobs:
  wheels:
    if: ${{ !github.event.repository.fork }}
    uses: ./.github/workflows/wheelyard.yml
    with:
      nightly: true
      date: ${{ inputs.date || '' }}
    permissions:
      contents: read
    secrets:
      WHEELYARD_REMOTE_CACHE: ${{ secrets.WHEELYARD_REMOTE_CACHE }}

  publish:
    needs: wheels
    if: ${{ needs.wheels.outputs.jobs != '[]' }}
    runs-on: ubuntu-24.04
    environment: nightly
    concurrency: nightly
    permissions:
      contents: write  # the tag, the GitHub release and the index's branch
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
          GITHUB_TOKEN: ${{ github.token }}
          DATE: ${{ needs.wheels.outputs.date }}
        run: invoke nightly --yes --remote origin --date "$DATE" --wheels "$RUNNER_TEMP/wheels"
      - name: Keep the default destination, a folder
        uses: actions/upload-artifact@v4
        with:
          name: releases
          path: releases
          if-no-files-found: ignore
          overwrite: true
          compression-level: 0
