"""The chaos run sends mail between real daemons while it kills them and breaks their network."""
