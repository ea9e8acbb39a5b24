name: Prepare to publish
description: Takes the other jobs' wheels and test reports, and lets git commit and push
runs:
  using: composite
  steps:
    - uses: actions/download-artifact@v5
      with:
        pattern: "!releases"  # which an earlier attempt may have left
        path: ${{ runner.temp }}/wheels
    - shell: bash
      run: |
        git config --global user.name "github-actions[bot]"
        git config --global user.email "github-actions[bot]@users.noreply.github.com"
        git config --global credential.helper '!gh auth git-credential'
