"""Running a user's image transform reproducibly."""
