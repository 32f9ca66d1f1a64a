"""The recipe: appearance from stills and a teacher, then dynamics and the prior from video."""
