name: Set up wheelyard
description: Frees a hosted runner's disk, and installs wheelyard with nox and invoke
runs:
  using: composite
  steps:
    - name: Free disk space
      if: runner.environment == 'github-hosted' && runner.os == 'Linux'
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /usr/share/swift
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - shell: bash
      env:
        # A path or a URL. The bare name would be a stranger's package.
        WHEELYARD: << source|tojson >>
      # GitHub gives these to every step of a job that may publish, but only the upload needs them.
      run: |
        unset ACTIONS_ID_TOKEN_REQUEST_TOKEN ACTIONS_ID_TOKEN_REQUEST_URL
        python -m pip install "${WHEELYARD:?Name the source of wheelyard in this action}"
