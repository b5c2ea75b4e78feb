"""The Meta-Feature Adapter and its baselines. docs/mfa.md says where they depart from the paper."""
