"""Skills and eval files in; Skill, Case and Check out."""
