rules:
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions may follow a tag. Any other needs a commit.
        actions/*: ref-pin
  self-repository:
    # actionlint refuses the `$/` that this asks for.
    disable: true
