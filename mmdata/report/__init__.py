"""What `mmdata inspect` finds in datasets, and how it shows that."""
