"""Add what the synthetic family needs torch or figures for: its tokens, worked replies, results and theory."""
