"""What the preference page, the seen page and the bell share: the layout, and the choice of language."""
