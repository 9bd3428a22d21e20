"""A *local* round: reconsider only the jobs for which the last round's prices leave any doubt."""
