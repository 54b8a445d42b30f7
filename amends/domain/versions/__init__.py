"""Whether one version of an agent behaves worse than another, or differently."""
